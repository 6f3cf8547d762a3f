"""Speaking to other systems for a tool: credentials, HTTP requests and MCP."""
