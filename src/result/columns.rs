//! The columns of a result, and how a block of groups becomes rows of them.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::Footer;
use crate::error::{Error, Result, require};
use crate::kernel::{Backends, Kernel, Kind, Plan, Tail};
use crate::key::KeySchema;
use crate::prior::{Assigner, Model};
use crate::read::Request;
use crate::reduce::Block;
use crate::special::lanes::{self, all_finite, bits_where};
use crate::write::unclashed;

/// Where a column's numbers come from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Content {
    N,
    SampleMean,
    Pooled,
    Computed(Kind, Tail),
}

#[derive(Clone, Debug)]
pub struct Column {
    /// Its name without the prefix of a transform or the suffix of a clash.
    plain_name: String,
    pub name: String,
    content: Content,
    is_default: bool,
}

/// 0.999 is `p99_9`. The decimal point moves in text, where nothing is rounded.
fn quantile_name(p: f64) -> String {
    let digits = format!("{:0<2}", &p.to_string()[2..]);
    let (whole, fraction) = digits.split_at(2);
    format!("p{}{}{fraction}", whole.strip_prefix('0').unwrap_or(whole), if fraction.is_empty() { "" } else { "_" })
}

/// Every column that a fit with these settings can have.
fn catalogue(footer: &Footer, quantiles: &[f64]) -> Vec<Column> {
    let (computed, mass) = (|kind| Content::Computed(kind, Tail::MEDIAN), (1.0 - footer.level) / 2.0);
    let bound = |upper| Content::Computed(Kind::MeanBound, Tail { mass, upper });
    let (map, mut columns) = (footer.calibration.as_ref().map(|calibration| calibration.map()), Vec::new());
    let mut add = |name: &str, content, is_default, on_model_scale: bool| {
        let prefixed = format!("{}{name}", if on_model_scale && footer.transform.is_some() { "log_" } else { "" });
        columns.push(Column {
            plain_name: name.into(),
            name: unclashed(&prefixed, footer.by.iter()),
            content,
            is_default,
        });
    };
    add("n", Content::N, true, false);
    add("sample_mean", Content::SampleMean, true, true);
    add("sample_sd", computed(Kind::SampleSd), true, true);
    add("mean", computed(Kind::Mean), true, true);
    add("mean_lower", bound(false), true, true);
    add("mean_upper", bound(true), true, true);
    add("sd", computed(Kind::Sd), true, true);
    for &p in quantiles {
        let tail = map.as_ref().map_or(Tail::of(p), |map| map.claimed(Tail::of(p)));
        add(&quantile_name(p), Content::Computed(Kind::Quantile, tail), true, false);
    }
    add("log_evidence", computed(Kind::Evidence), true, false);
    add("elbo", computed(Kind::Elbo), true, false);
    add("pooled", Content::Pooled, true, false);
    if footer.threshold.is_some() {
        add("prob_above", computed(Kind::ProbAbove), true, false);
    }
    let (own_mean, own_spread) = (footer.model != Model::KnownMean, footer.model != Model::KnownVariance);
    let rest = [
        ("kl", Kind::Kl, true),
        ("kappa", Kind::Kappa, own_mean && own_spread),
        ("alpha", Kind::Alpha, own_spread),
        ("beta", Kind::Beta, own_spread),
        ("df", Kind::Df, own_spread),
        ("scale", Kind::Scale, true),
        ("shrinkage", Kind::Shrinkage, own_mean),
    ];
    for (name, kind, _) in rest.into_iter().filter(|&(.., exists)| exists) {
        add(name, computed(kind), false, matches!(kind, Kind::Beta | Kind::Scale));
    }
    columns
}

/// The columns that were asked for: the default ones, `all`, or some by name.
pub fn select(footer: &Footer, quantiles: &[f64], names: &[impl AsRef<str>]) -> Result<Vec<Column>> {
    let mut all = catalogue(footer, quantiles);
    let mut chosen: Vec<Column> = Vec::new();
    for name in names.iter().map(AsRef::as_ref) {
        if name == "all" {
            return Ok(all);
        }
        match all.iter().find(|column| column.name == name || column.plain_name == name) {
            Some(column) => chosen.extend(chosen.iter().all(|known| known.name != column.name).then(|| column.clone())),
            None => {
                let known: Vec<&str> = all.iter().map(|column| column.name.as_str()).collect();
                let hint = "--quantiles and --threshold add more";
                require(
                    footer.by.iter().any(|key| key == name),
                    format_args!("--columns: there is no {name:?}, only {}; {hint}", known.join(", ")),
                )?;
            }
        }
    }
    all.retain(|column| column.is_default);
    Ok(if names.is_empty() { all } else { chosen })
}

/// Whether a CSV header is that of scored rows, or of a result and of no use as input.
pub fn is_own_header(header: &[&str], request: &Request) -> bool {
    let plain: Vec<&str> =
        header.iter().map(|name| name.trim_end_matches("_value").trim_start_matches("log_")).collect();
    let results = "n sample_mean sample_sd mean mean_lower mean_upper sd evidence elbo pooled prob_above kl kappa alpha beta df scale shrinkage";
    let is_quantile =
        |name: &str| name.strip_prefix('p').is_some_and(|percent| percent.replace('_', ".").parse::<f64>().is_ok());
    let is_result = |name: &&str| is_quantile(name) || results.split(' ').any(|result| result == *name);
    let is_whole_result =
        plain.windows(3).any(|names| names == ["mean", "mean_lower", "mean_upper"]) && plain.contains(&"elbo");
    let is_partial_result = header.len() > request.keys.len()
        && request.keys.iter().zip(header).all(|(key, name)| key == name)
        && plain[request.keys.len()..].iter().all(is_result)
        && !request.values.iter().all(|value| header.iter().any(|name| name.eq_ignore_ascii_case(value)));
    is_whole_result || plain.ends_with(&["expected", "p", "density", "n"]) || is_partial_result
}

/// Turns blocks of groups into record batches.
pub struct Table {
    pub schema: SchemaRef,
    keys: KeySchema,
    columns: Vec<Column>,
    /// Absent only if there are no groups.
    model: Option<(Assigner, Kernel)>,
}

impl Table {
    pub fn new(
        footer: &Footer,
        columns: Vec<Column>,
        keys: &KeySchema,
        backends: &Backends,
        groups: u64,
    ) -> Result<Self> {
        let field = |column: &Column| {
            let data_type = match column.content {
                Content::N if footer.discount.is_none() => DataType::Int64,
                Content::Pooled => DataType::Boolean,
                _ => DataType::Float64,
            };
            Arc::new(Field::new(&column.name, data_type, true))
        };
        let schema =
            Arc::new(Schema::new(keys.fields.iter().cloned().chain(columns.iter().map(field)).collect::<Vec<_>>()));
        let computed = columns.iter().filter_map(|column| {
            if let Content::Computed(kind, tail) = column.content { Some((kind, tail)) } else { None }
        });
        let mut threshold = [footer.threshold.unwrap_or(1.0)];
        footer.transform.map(|transform| transform.apply(&mut threshold));
        let model = footer.priors.as_ref().map(|priors| -> Result<_> {
            let plan = Plan::posterior(priors.table(), &computed.collect::<Vec<_>>(), footer.transform, threshold[0]);
            Ok((Assigner::new(priors, keys)?, backends.kernel(plan, groups)?))
        });
        Ok(Self { schema, keys: keys.clone(), columns, model: model.transpose()? })
    }

    /// The rows of a block, and how many of its groups are unpooled.
    pub fn rows(&self, block: Block) -> Result<(RecordBatch, usize)> {
        let Some((assigner, kernel)) = &self.model else { return Ok((RecordBatch::new_empty(self.schema.clone()), 0)) };
        let (rows, priors) = (block.n.len(), assigner.priors_of(&block)?);
        let pooled = bits_where(&priors, |prior| lanes::is_multiple(prior, 2));
        let mut computed = kernel.run([&block.n, &block.mean, &block.m2, &priors])?.into_iter();
        let above = |least: f64| Some(NullBuffer::new(bits_where(&block.n, |n| n > least)));
        let mut arrays = block.keys.clone();
        for (column, field) in self.columns.iter().zip(&self.schema.fields()[block.keys.len()..]) {
            let array: ArrayRef = match column.content {
                Content::N if field.data_type().is_integer() => {
                    Arc::new(Int64Array::from_iter_values(block.n.iter().map(|&n| n as i64)))
                }
                Content::N => Arc::new(Float64Array::from(block.n.clone())),
                Content::SampleMean => Arc::new(Float64Array::new(block.mean.clone().into(), above(0.0))),
                Content::Pooled => Arc::new(BooleanArray::new(pooled.clone(), None)),
                Content::Computed(kind, _) => {
                    let values = computed.next().expect("the plan has a step for each computed column");
                    if !all_finite(&values) {
                        let group = self
                            .keys
                            .describe(&block.keys, values.iter().take_while(|value| value.is_finite()).count());
                        return Err(Error::Data(format!(
                            "{} of group {group} overflows; rescale the values, or use a less vague prior",
                            column.name
                        )));
                    }
                    let nulls = match kind {
                        Kind::SampleSd => above(1.0),
                        Kind::Evidence | Kind::Elbo => Some(NullBuffer::new(pooled.clone())),
                        _ => None,
                    };
                    Arc::new(Float64Array::new(values.into(), nulls))
                }
            };
            arrays.push(array);
        }
        Ok((RecordBatch::try_new(self.schema.clone(), arrays)?, rows - pooled.count_set_bits()))
    }
}
