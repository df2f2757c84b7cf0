"""`--batch` for both of the formats of Paddle."""
