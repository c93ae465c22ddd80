//! The options of a fit, which are also the flags of `groupbayes fit`.

use std::path::PathBuf;

use crate::engine::Resources;
use crate::error::{Error, Result, require};
use crate::prior::{Model, PriorSource, Recipe, check_number};
use crate::read::{Decimal, Request};
use crate::reduce::Transform;
use crate::result::is_own_header;

const MOST_QUANTILES: usize = 10_000;
const MOST_KEYS: usize = 64;

/// Which columns hold the rows' keys and values.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Input")]
pub struct Columns {
    /// Key columns, whose values make the groups [default: group, or those of a --state]
    #[arg(long, value_name = "K[,K...]", value_delimiter = ',')]
    pub by: Vec<String>,
    /// The column of numbers to model [default: value, or that of a --state]
    #[arg(long, value_name = "V")]
    pub value: Option<String>,
    /// The decimal mark of CSV input, if a value such as 1,234 leaves it in doubt
    #[arg(long, value_enum, value_name = "MARK")]
    pub decimal: Option<Decimal>,
}

impl Columns {
    /// These key columns and this value column.
    pub fn new(by: impl IntoIterator<Item = impl Into<String>>, value: impl Into<String>) -> Self {
        Self { by: by.into_iter().map(Into::into).collect(), value: Some(value.into()), decimal: None }
    }

    /// The keys and the value, with their defaults.
    pub(crate) fn names(&self) -> Result<(Vec<String>, String)> {
        require(self.by.len() <= MOST_KEYS, format_args!("--by takes at most {MOST_KEYS} keys"))?;
        for (place, key) in self.by.iter().enumerate() {
            require(!self.by[..place].contains(key), format_args!("--by has {key:?} twice"))?;
        }
        let by = if self.by.is_empty() { vec!["group".into()] } else { self.by.clone() };
        Ok((by, self.value.clone().unwrap_or("value".into())))
    }

    pub(crate) fn request<'a>(&self, keys: &'a [String], values: &'a [String]) -> Request<'a> {
        Request { decimal: self.decimal, is_own_header, ..Request::new(keys, values) }
    }
}

/// How to fit. Start from [`FitOptions::new`], and set the fields that matter.
#[derive(Clone, Debug, clap::Args)]
pub struct FitOptions {
    /// The key and value columns.
    #[command(flatten)]
    pub input: Columns,
    /// Rows are already summaries: these columns hold SQL's count, avg and var_samp
    #[arg(long, value_name = "N,MEAN,VAR", value_delimiter = ',', help_heading = "Input")]
    pub stats: Vec<String>,

    /// What is unknown about each group [default: normal-gamma]
    #[arg(long, value_enum, help_heading = "Model")]
    pub model: Option<Model>,
    /// learn, evidence, numbers such as mu=0,kappa=1,alpha=2,beta=3, or an earlier result file
    #[arg(long, default_value = "learn", help_heading = "Model")]
    pub prior: PriorSource,
    /// Learn a separate prior for each value of these keys, which are among --by
    #[arg(long, value_name = "K[,K...]", value_delimiter = ',', help_heading = "Model")]
    pub prior_by: Vec<String>,
    /// The shared standard deviation of known-variance [default: learned]
    #[arg(long, value_name = "S", allow_hyphen_values = true, help_heading = "Model")]
    pub sd: Option<f64>,
    /// The shared mean of known-mean [default: learned]
    #[arg(long, value_name = "M", allow_hyphen_values = true, help_heading = "Model")]
    pub mean: Option<f64>,
    /// Model the logarithm of the values; quantiles come back in their own units
    #[arg(long, value_enum, help_heading = "Model")]
    pub transform: Option<Transform>,
    /// Read the rows again, and correct quantiles and p-values for skew and heavy tails
    #[arg(long, help_heading = "Model")]
    pub calibrate: bool,

    /// Quantiles of each group's next value
    #[arg(
        long,
        value_name = "P[,P...]",
        value_delimiter = ',',
        default_value = "0.05,0.5,0.95",
        allow_hyphen_values = true,
        help_heading = "Result"
    )]
    pub quantiles: Vec<f64>,
    /// The mass of the interval for each group's mean
    #[arg(long, value_name = "L", default_value_t = Self::default().level, allow_hyphen_values = true, help_heading = "Result")]
    pub level: f64,
    /// Add prob_above, the probability that a group's mean exceeds T
    #[arg(long, value_name = "T", allow_hyphen_values = true, help_heading = "Result")]
    pub threshold: Option<f64>,
    /// The columns that follow the keys, or all
    #[arg(long, value_name = "C[,C...]", value_delimiter = ',', help_heading = "Result")]
    pub columns: Vec<String>,
    /// Order the groups by key
    #[arg(long, help_heading = "Result")]
    pub sort: bool,

    /// Add the input files that FILE has not yet counted to it, and report on all that it has
    #[arg(long, value_name = "FILE", help_heading = "State")]
    pub state: Option<PathBuf>,
    /// Multiply the weight of earlier rows by D whenever files are added [default: the state's]
    #[arg(long, value_name = "D", allow_hyphen_values = true, help_heading = "State")]
    pub discount: Option<f64>,
    /// Discount K times over, after missed runs [default: 1]
    #[arg(long, value_name = "K", allow_hyphen_values = true, help_heading = "State")]
    pub periods: Option<f64>,
    /// Confirm that new files hold new rows, even if they look like copies or compactions
    #[arg(long, help_heading = "State")]
    pub new_rows: bool,

    /// Threads, memory and backend.
    #[command(flatten)]
    pub resources: Resources,
}

impl Default for FitOptions {
    fn default() -> Self {
        Self {
            input: Columns::default(),
            stats: Vec::new(),
            model: None,
            prior: PriorSource::Learn,
            prior_by: Vec::new(),
            sd: None,
            mean: None,
            transform: None,
            calibrate: false,
            quantiles: vec![0.05, 0.5, 0.95],
            level: 0.95,
            threshold: None,
            columns: Vec::new(),
            sort: false,
            state: None,
            discount: None,
            periods: None,
            new_rows: false,
            resources: Resources::default(),
        }
    }
}

impl FitOptions {
    /// The default fit of `value` by these keys.
    pub fn new(by: impl IntoIterator<Item = impl Into<String>>, value: impl Into<String>) -> Self {
        Self { input: Columns::new(by, value), ..Self::default() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let is_probability = |p: f64| p > 0.0 && p < 1.0;
        require(is_probability(self.level), format_args!("--level must lie between 0 and 1, not at {}", self.level))?;
        require(self.quantiles.len() <= MOST_QUANTILES, format_args!("--quantiles takes at most {MOST_QUANTILES}"))?;
        for (place, &p) in self.quantiles.iter().enumerate() {
            require(is_probability(p), format_args!("--quantiles must lie between 0 and 1, not at {p}"))?;
            require(!self.quantiles[..place].contains(&p), format_args!("--quantiles has {p} twice"))?;
        }
        require(self.threshold.is_none_or(f64::is_finite), "--threshold must be finite")?;
        require(
            self.discount.is_none_or(|factor| factor > 0.0 && factor <= 1.0),
            "--discount must be above 0 and at most 1",
        )?;
        require(
            self.periods.is_none_or(|periods| (0.0..f64::INFINITY).contains(&periods)),
            "--periods cannot be negative",
        )?;
        let uses_state = self.discount.is_some() || self.periods.is_some() || self.new_rows;
        require(!uses_state || self.state.is_some(), "--discount, --periods and --new-rows need --state")?;
        if !self.stats.is_empty() {
            require(self.stats.len() == 3, "--stats takes three columns: N,MEAN,VAR")?;
            require(!self.calibrate, "--calibrate needs single rows, not --stats")?;
        }
        let is_learned = matches!(self.prior, PriorSource::Learn | PriorSource::Evidence);
        require(
            self.prior_by.is_empty() || is_learned || matches!(self.prior, PriorSource::File(_)),
            "--prior-by needs a prior to learn",
        )
    }

    /// How the prior is to be learned, unless it is reused.
    pub fn recipe(&self) -> Result<Recipe> {
        let model = self.model.unwrap_or_default();
        require(self.sd.is_none() || model == Model::KnownVariance, "--sd needs --model known-variance")?;
        require(self.mean.is_none() || model == Model::KnownMean, "--mean needs --model known-mean")?;
        let (names, known_name) = model.parameters();
        let (mut known, mut given) = (self.sd.or(self.mean), None);
        if let PriorSource::Numbers(numbers) = &self.prior {
            let wrong =
                |cause: String| Error::Usage(format!("--prior {cause}; that of {model} takes {}", names.join(", ")));
            for (place, (name, value)) in numbers.iter().enumerate() {
                let is_known = known_name == Some(name.as_str());
                if numbers[..place].iter().any(|(earlier, _)| earlier == name)
                    || (is_known && known.replace(*value).is_some_and(|flag| flag != *value))
                {
                    return Err(wrong(format!("gives {name} a second time")));
                } else if !is_known && !names.contains(&name.as_str()) {
                    return Err(wrong(format!("has no {name}")));
                }
                check_number(name, *value)?;
            }
            let number = |name: &&str| {
                numbers
                    .iter()
                    .find(|(given, _)| given == name)
                    .map(|pair| pair.1)
                    .ok_or_else(|| wrong(format!("lacks {name}")))
            };
            given = Some(names.iter().map(number).collect::<Result<_>>()?);
        }
        known_name.zip(known).map_or(Ok(()), |(name, value)| check_number(name, value))?;
        Ok(Recipe { model, guarded: self.prior != PriorSource::Evidence, known, given })
    }
}
