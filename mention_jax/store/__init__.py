"""Posts, users and posting lists at any cutoff. One implementation serves training, evaluation and serving."""
