//! Black-box tests: each one writes inputs to a temporary folder, runs the command, and reads what it wrote.

mod accuracy;
mod backends;
mod calibration;
mod csv_files;
mod failures;
mod flags;
mod folders;
mod keys;
mod models;
mod parquet_files;
mod priors;
mod reference;
mod resources;
mod score;
mod segments;
mod state;
mod support;
mod transforms;
