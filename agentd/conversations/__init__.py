"""What is stored of conversations, and the process that holds their agents' pipes."""
