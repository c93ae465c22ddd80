//! Wall time by stage.

use std::time::Instant;

use serde::{Serialize, Serializer};

/// Stages in their order, each with its seconds; the last is `total`.
#[derive(Clone, Debug, Default)]
pub struct Seconds(pub Vec<(&'static str, f64)>);

impl Seconds {
    /// The whole run.
    pub fn total(&self) -> f64 {
        self.0.last().map_or(0.0, |(_, seconds)| *seconds)
    }
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

pub struct Stopwatch {
    start: Instant,
    laps: Vec<(&'static str, f64)>,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { start: Instant::now(), laps: Vec::new() }
    }

    /// Ends a stage.
    pub fn lap(&mut self, stage: &'static str) {
        let earlier: f64 = self.laps.iter().map(|(_, seconds)| seconds).sum();
        self.laps.push((stage, self.start.elapsed().as_secs_f64() - earlier));
    }

    /// Ends the last stage.
    pub fn finish(&mut self, stage: &'static str) -> Seconds {
        self.lap(stage);
        Seconds([&self.laps[..], &[("total", self.start.elapsed().as_secs_f64())]].concat())
    }
}
