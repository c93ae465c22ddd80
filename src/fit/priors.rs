//! Arrives at a fit's priors: reused, given or learned.

use super::FitOptions;
use crate::engine::Engine;
use crate::error::{Error, Result, require};
use crate::predict::Calibration;
use crate::prior::{Model, PriorSource, Priors, Recipe, Survey, learn_segments};
use crate::reduce::{Groups, Transform};
use crate::result::{Estimates, Footer};
use crate::words::counted;

/// The footer of the result whose prior is to be reused, if there is one.
pub fn reused(options: &FitOptions) -> Result<Option<Footer>> {
    let PriorSource::File(path) = &options.prior else { return Ok(None) };
    let is_word = path.to_str().is_some_and(|text| !text.contains(['.', '/']));
    require(
        !is_word || path.exists(),
        format_args!("--prior takes learn, evidence, numbers as name=value,..., or a result file, not {path:?}"),
    )?;
    Ok(Some(Estimates::open(path)?.footer().clone()))
}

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
        let (PriorSource::File(path), Some(footer)) = (&options.prior, reused(options)?) else {
            return among_keys(&options.prior_by).and_then(|()| options.recipe()).map(Self::Learn);
        };
        let (name, flag) = (path.display(), Transform::flag(footer.transform));
        require(footer.transform == transform, format_args!("the prior of {name} needs {flag}"))?;
        let priors = footer.priors.ok_or_else(|| Error::data(name, "it has no groups, and so no prior"))?;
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
        among_keys(&priors.prior_by).map(|()| Self::Reuse(priors, footer.calibration))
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
            Self::Learn(recipe) => recipe,
        };
        engine.begin("learning the prior", None);
        let (mut priors, notes) = learn_overall(&recipe, groups, prior_by)?;
        notes.into_iter().for_each(|note| engine.note(note));
        if let Some(priors) = priors.as_mut().filter(|_| !prior_by.is_empty()) {
            let too_small;
            (priors.segments, too_small) = learn_segments(groups, prior_by, &recipe, engine)?;
            let all = counted((priors.segments.len() + too_small) as u64, "segment");
            if too_small > 0 {
                engine.note(format!("too small to learn from, and so given the overall prior: {too_small} of {all}"));
            }
        }
        Ok((priors, None))
    }
}

/// The priors as yet without segments, unless there are no groups to learn from, and what the user should know.
pub fn learn_overall(
    recipe: &Recipe,
    survey: &dyn Survey,
    prior_by: &[String],
) -> Result<(Option<Priors>, Vec<&'static str>)> {
    if recipe.fixed().is_none() && survey.groups()? == 0 {
        return Ok((None, Vec::new()));
    }
    let learned = recipe.learn(survey)?;
    // With segments, few groups use the overall prior, so remarks on it would mislead.
    let notes = if prior_by.is_empty() { learned.notes } else { Vec::new() };
    Ok((Some(Priors { prior_by: prior_by.to_vec(), ..learned.population.into() }), notes))
}
