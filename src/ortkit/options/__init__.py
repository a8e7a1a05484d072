"""What a session and a run are configured with: frozen values, checked as they are made."""
