//! Arrives at a fit's priors: reused, given or learned.

use super::FitOptions;
use crate::engine::Engine;
use crate::error::{Error, Result, require};
use crate::predict::Calibration;
use crate::prior::{Model, PriorSource, Priors, Recipe, learn_segments};
use crate::reduce::{Groups, Transform};
use crate::result::Estimates;

pub enum Plan {
    Reuse(Priors, Option<Calibration>),
    Learn(Recipe),
}

impl Plan {
    /// Everything that can be checked before the rows are read.
    pub fn new(options: &FitOptions, by: &[String], transform: Option<Transform>) -> Result<Self> {
        let among_keys = |names: &[String]| match names.iter().find(|name| !by.contains(name)) {
            Some(name) => {
                Err(Error::Usage(format!("the prior is by {name:?} (--prior-by), which must be one of the --by keys")))
            }
            None => Ok(()),
        };
        let (priors, calibration) = match &options.prior {
            PriorSource::File(path) => {
                let (footer, name) = (Estimates::open(path)?.footer().clone(), path.display());
                let flag = Transform::flag(footer.transform);
                require(footer.transform == transform, format_args!("the prior of {name} needs {flag}"))?;
                (
                    footer.priors.ok_or_else(|| Error::data(name, "it has no groups, and so no prior"))?,
                    footer.calibration,
                )
            }
            _ => return among_keys(&options.prior_by).and_then(|()| options.recipe()).map(Self::Learn),
        };
        let model = priors.overall.prior.model();
        require(
            options.model.is_none_or(|wanted| wanted == model),
            format_args!("the reused prior needs --model {model}"),
        )?;
        require(options.sd.or(options.mean).is_none(), "a reused prior brings its own --sd or --mean")?;
        require(
            options.prior_by.is_empty() || options.prior_by == priors.prior_by,
            "a reused prior brings its own --prior-by",
        )?;
        among_keys(&priors.prior_by).map(|()| Self::Reuse(priors, calibration))
    }

    pub fn model(&self) -> Model {
        match self {
            Self::Reuse(priors, _) => priors.overall.prior.model(),
            Self::Learn(recipe) => recipe.model,
        }
    }

    /// Without groups, there may be no priors.
    pub fn carry_out(
        self,
        groups: &mut Groups,
        prior_by: &[String],
        engine: &Engine,
    ) -> Result<(Option<Priors>, Option<Calibration>)> {
        let recipe = match self {
            Self::Reuse(priors, calibration) => return Ok((Some(priors), calibration)),
            Self::Learn(recipe) if groups.len() == 0 && recipe.fixed().is_none() => return Ok((None, None)),
            Self::Learn(recipe) => recipe,
        };
        engine.begin("learning the prior", None);
        let learned = recipe.learn(groups)?;
        let mut priors = Priors { prior_by: prior_by.to_vec(), ..learned.population.into() };
        if prior_by.is_empty() {
            learned.notes.into_iter().for_each(|note| engine.note(note));
        } else {
            let too_small;
            (priors.segments, too_small) = learn_segments(groups, prior_by, &recipe, engine)?;
            let all = priors.segments.len() + too_small;
            if too_small > 0 {
                engine.note(format!(
                    "{too_small} of {all} segments were too small to learn from, and use the overall prior"
                ));
            }
        }
        Ok((Some(priors), None))
    }
}
