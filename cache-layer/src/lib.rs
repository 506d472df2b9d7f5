//! Keeps a database standing when its cache stops covering it.
