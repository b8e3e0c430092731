"""The jobs that users ask for, each a typed function that joins the earlier stages."""
