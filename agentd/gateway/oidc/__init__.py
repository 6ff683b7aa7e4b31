"""The helper process that talks to the OpenID Connect provider, and verifies its ID tokens."""
