//! A progress bar on standard error, if that is a terminal.

use indicatif::{ProgressBar, ProgressStyle};

use crate::Monitor;

pub struct Bars(ProgressBar);

impl Bars {
    pub fn new(quiet: bool) -> Self {
        Self(if quiet { ProgressBar::hidden() } else { ProgressBar::no_length() })
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

impl Monitor for Bars {
    fn begin(&self, stage: &'static str, total: Option<u64>) {
        let template =
            if total.is_some() { "{msg:18} {bar:40} {percent:>3}% {elapsed}" } else { "{msg:18} {spinner} {elapsed}" };
        self.0.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        self.0.reset();
        self.0.set_length(total.unwrap_or(u64::MAX));
        self.0.set_message(stage);
    }

    fn advance(&self, steps: u64) {
        self.0.inc(steps);
    }
}
