"""What people are shown: tables, progress and replays."""
