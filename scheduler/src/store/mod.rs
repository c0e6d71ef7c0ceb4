//! What the scheduler keeps in its database.
