//! Runs a command through the library in an ordinary Rust program, which has the system's allocator,
//! and prints the seconds that it took. `features.py` calls it.

use std::process::ExitCode;
use std::time::Instant;

fn main() -> ExitCode {
    let start = Instant::now();
    let status = groupbayes::cli::run(std::env::args_os());
    println!("{}", start.elapsed().as_secs_f64());
    status.into()
}
