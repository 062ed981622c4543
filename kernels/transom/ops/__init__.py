"""What each kernel means. Nothing here knows how a backend runs it."""
