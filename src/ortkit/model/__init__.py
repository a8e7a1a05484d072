"""Models before they are sessions: where they come from, and what their files say."""
