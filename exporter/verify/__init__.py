"""Check in a real runtime that two models compute the same. Only a child process loads the runtime."""
