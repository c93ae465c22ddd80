//! What a fit predicts of a group's next value.

use bytemuck::{Pod, Zeroable};

use crate::kernel::{Posterior, Tail, least_df};
use crate::predict::Map;
use crate::prior::{Prior, Priors};
use crate::reduce::Transform;
use crate::special::curve::Curve;

/// A group's predictive t distribution on the model's scale, and its median in the values' units.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Prediction {
    pub n: f64,
    pub centre: f64,
    pub scale: f64,
    pub df: f64,
    pub expected: f64,
}

/// Makes predictions from the rows of a result.
pub struct Model {
    priors: Vec<Prior>,
    transform: Option<Transform>,
    /// The t quantile at which a calibrated median lies: its sign, and its size by df.
    median: Option<(f64, Curve)>,
}

impl Model {
    pub fn new(priors: &Priors, transform: Option<Transform>, map: Option<&Map>) -> Self {
        let priors = priors.table();
        let median = map.map(|map| map.claimed(Tail::MEDIAN)).map(|tail| (tail.sign(), tail.curve(least_df(&priors))));
        Self { priors, transform, median }
    }

    /// For a row of a result, whose prior has this position in [`Priors::table`].
    pub fn restore(&self, prior: usize, n: f64, mean: f64, sd: f64) -> Prediction {
        self.predict(n, self.priors[prior].restore(n, mean, sd))
    }

    pub fn predict(&self, n: f64, posterior: Posterior) -> Prediction {
        let (centre, scale, df) = (posterior.mean, posterior.scale(), posterior.df);
        let median = self.median.as_ref().map_or(centre, |(sign, curve)| centre + sign * curve.at(df) * scale);
        let expected = self.transform.map_or(median, |transform| transform.undo(median));
        Prediction { n, centre, scale, df, expected }
    }
}
