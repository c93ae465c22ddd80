//! The JSON that a result carries in its Parquet footer.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::predict::Calibration;
use crate::prior::{Model, Prior, Priors};
use crate::reduce::Transform;
use crate::write::Stamp;

/// All that is needed to understand a result's rows, and to predict groups that it lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Footer {
    /// The version of this layout.
    pub format: u32,
    /// The model.
    pub model: Model,
    /// The key columns.
    pub by: Vec<String>,
    /// The value column.
    pub value: String,
    /// The mass of the interval for the mean.
    pub level: f64,
    /// The priors. A result without groups may have none.
    #[serde(flatten)]
    pub priors: Option<Priors>,
    /// The scale of the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transform: Option<Transform>,
    /// What `prob_above` refers to, in the values' own units.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f64>,
    /// The factor by which old rows fade; with one, `n` is fractional.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub discount: Option<f64>,
    /// The correction of quantiles and p-values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
}

/// Reads the JSON of a result, or of a state if `is_state`, unless its format is newer than `format`.
pub fn parse_footer<T: DeserializeOwned>(file: &str, text: Option<&str>, is_state: bool, format: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Outline {
        format: u32,
        files: Option<IgnoredAny>,
    }
    let kind = if is_state { "state" } else { "result" };
    let other = || Error::data(file, format!("not a groupbayes {kind}"));
    let damaged = |error| Error::data(file, format!("its groupbayes footer is damaged: {error}"));
    let text = text.ok_or_else(other)?;
    match serde_json::from_str::<Outline>(text).map_err(damaged)? {
        Outline { format: found, .. } if found > format => {
            Err(Error::data(file, format!("its format, {found}, is newer than this groupbayes reads; upgrade it")))
        }
        Outline { files, .. } if files.is_some() != is_state => Err(other()),
        _ => serde_json::from_str(text).map_err(damaged),
    }
}

impl Footer {
    const FORMAT: u32 = 1;

    pub(crate) fn new(model: Model, by: Vec<String>, value: String, level: f64) -> Self {
        Self {
            format: Self::FORMAT,
            model,
            by,
            value,
            level,
            priors: None,
            transform: None,
            threshold: None,
            discount: None,
            calibration: None,
        }
    }

    /// Reads and checks the JSON form. Errors name `file`.
    pub fn parse(file: &str, text: Option<&str>) -> Result<Self> {
        let footer: Self = parse_footer(file, text, false, Self::FORMAT)?;
        let priors = footer.priors.iter().flat_map(Priors::populations).map(|population| population.prior);
        let sound = priors.into_iter().all(|prior| prior.model() == footer.model && prior.check().is_ok());
        if !sound
            || footer.by.is_empty()
            || footer.calibration.as_ref().is_some_and(|calibration| !calibration.is_valid())
        {
            return Err(Error::data(
                file,
                "its groupbayes footer is damaged: its keys, prior or calibration make no sense",
            ));
        }
        Ok(footer)
    }

    /// The overall prior.
    pub fn prior(&self) -> Option<Prior> {
        self.priors.as_ref().map(|priors| priors.overall.prior)
    }

    pub(crate) fn stamp(&self) -> Stamp<'_> {
        let text = Box::new(|_: &[u128]| serde_json::to_string(self).expect("a footer is plain data"));
        Stamp { wants_hashes: false, text }
    }
}
