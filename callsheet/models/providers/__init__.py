"""Models behind a provider's own API, through Pydantic AI's model layer and the provider's SDK."""
