"""What turns the sources into wheels."""
