//! Clients and agents on a network that is neither private nor sound, and what they leave on disk.

mod authority;
mod downloads;
mod local_token;
mod many_files;
mod out_folder;
mod wire;
