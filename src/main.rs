use std::process::ExitCode;

/// It reuses freed pages and asks for huge ones, where the system's allocator would fault them in anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Without a display, Mesa's device-selection layer prints errors that mean nothing here.
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    groupbayes::cli::run(std::env::args_os()).into()
}
