"""The assignment step. Every engine gives the reference's labels; they differ in the work that they skip."""
