"""Ways to label one block of rows. All give the reference's labels; they differ in the work they skip."""
