"""The `report` command: one HTML file that shows what runs do, and where they fail."""
