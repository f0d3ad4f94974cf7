"""Features for rows that have several labels."""
