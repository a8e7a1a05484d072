"""The ground floor: what every layer needs, so that each treats it in the same way."""
