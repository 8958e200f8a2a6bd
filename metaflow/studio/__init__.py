"""The studio: a local web app over the public API, and a run as one HTML file."""
