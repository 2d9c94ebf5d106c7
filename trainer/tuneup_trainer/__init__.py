"""The PEFT trainer that tuneup deploys."""
