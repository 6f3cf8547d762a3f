"""What earlier releases have stored. `write.py` says how the files are made."""
