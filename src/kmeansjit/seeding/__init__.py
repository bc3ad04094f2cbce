"""What seeders are built on: the costs behind k-means++, and samples that keep rare rows."""
