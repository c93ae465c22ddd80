//! The rows that a fit adds up: its input, and the state that holds earlier input.

use super::FitOptions;
use super::priors::reused;
use crate::engine::Engine;
use crate::error::{Error, Result, require};
use crate::key::KeySchema;
use crate::read::{Input, Request, Scan, common_keys, numbers};
use crate::reduce::{Groups, Reduction, RowCounts, summaries, usable};
use crate::state::{self, Header, Pending, State, Subject};
use crate::storage::Location;
use crate::write::Output;

/// With a state, calibration goes back through earlier runs until it has this many rows, which show tails of 1 in 1,000.
const CALIBRATION_ROWS: u64 = 10_000;

pub struct Rows {
    pub subject: Subject,
    /// The files that this run reads.
    pub scan: Scan,
    pub history: Option<History>,
}

pub struct History {
    location: Location,
    old: Option<State>,
    /// With this run's files entered.
    header: Header,
    /// Counted files have new paths, which are worth saving even without new rows.
    relocated: bool,
    /// Whether the run was given any input.
    has_input: bool,
    /// The counted files to calibrate on. The ledger chooses them, so that a retry calibrates alike.
    latest: Option<Scan>,
}

fn nothing_counted(state: &Location) -> Error {
    Error::data(state, "there is no such state, and no input to start it with")
}

/// What the run is about. The state and a reused prior say what the options leave unsaid.
fn subject(options: &FitOptions, state: Option<&Header>, has_input: bool) -> Result<Subject> {
    let (by, value) = options.input.names()?;
    let by = state.filter(|_| options.input.by.is_empty()).map_or(by, |state| state.subject.by.clone());
    // Were --stats forgotten, the state's value would name the column of means, and summaries would count as rows.
    let stored = state.filter(|state| !has_input || state.files.ends_with_single_rows());
    let named = options.input.value.as_ref().or(options.stats.get(1)).or(stored.map(|state| &state.subject.value));
    let transform = match options.transform.or(state.filter(|_| !has_input).and_then(|state| state.subject.transform)) {
        None => reused(options)?.and_then(|footer| footer.transform),
        given => given,
    };
    require(
        transform.is_none() || options.stats.is_empty(),
        "--transform needs single rows, not --stats; take the logarithms in your query",
    )?;
    Ok(Subject { by, value: named.cloned().unwrap_or(value), transform })
}

impl Rows {
    pub fn open(input: Input, options: &FitOptions, output: Option<&Output>, engine: &Engine) -> Result<Self> {
        let location = options.state.as_deref().map(Location::parse).transpose()?;
        let old = location.as_ref().map(Location::find).transpose()?.flatten().map(State::open).transpose()?;
        let has_input = !matches!(input.stored_paths(), Some([]));
        if let (Some(location), None, false) = (&location, &old, has_input) {
            return Err(nothing_counted(location));
        }
        let subject = subject(options, old.as_ref().map(|old| &old.header), has_input)?;
        let values = if options.stats.is_empty() { vec![subject.value.clone()] } else { options.stats.clone() };
        let request =
            Request { output: output.and_then(Output::location), ..options.input.request(&subject.by, &values) };
        let mut sources = input.sources(options.calibrate, engine)?;
        let refuse = |scan: &Scan| output.map_or(Ok(()), |output| output.refuse_to_replace(scan.objects()));
        let Some(location) = location else {
            let scan = Scan::open(sources, &request, engine)?;
            return refuse(&scan).map(|()| Self { subject, scan, history: None });
        };

        let is_output =
            output.and_then(Output::location).is_some_and(|output| output.absolute() == location.absolute());
        require(!is_output, format_args!("{location} cannot be both the state and the output"))?;
        old.iter().try_for_each(|old| old.check_subject(&subject, "this run"))?;
        let mut header = old.as_ref().map_or_else(|| Header::new(subject.clone()), |old| old.header.clone());
        header.discount = options.discount.or(header.discount);
        require(options.periods.is_none() || header.discount.is_some(), "--periods needs --discount")?;
        sources.retain(|source| {
            source.object.as_ref().map(|object| &object.identity) != old.as_ref().map(|old| &old.object.identity)
        });
        let inputs: Vec<_> = sources.iter().filter_map(|source| source.object.clone()).collect();
        let (scan, relocated) = header.files.admit(sources, &request, options.new_rows, engine)?;
        refuse(&scan)?;
        output.and_then(Output::location).map_or(Ok(()), |output| header.files.refuse_to_replace(output))?;
        // Leaving a row out of its group takes its weight, which a discount has lowered for all but the last run.
        let wanted = if header.discount.is_some() { 0 } else { CALIBRATION_ROWS };
        let latest = options.calibrate.then(|| header.files.latest(wanted, &inputs, &request, engine)).transpose()?;
        if old.is_none() && scan.parts.is_empty() {
            return Err(nothing_counted(&location));
        }
        Ok(Self { subject, scan, history: Some(History { location, old, header, relocated, has_input, latest }) })
    }

    /// Whether this run adds any rows. One that does not leaves the state's statistics as they are.
    fn adds_rows(&self) -> bool {
        !self.scan.is_empty()
    }

    pub fn reduce(&self, options: &FitOptions, engine: &Engine) -> Result<(Groups, RowCounts)> {
        let earlier =
            self.history.as_ref().and_then(|history| history.old.as_ref()).map(|old| old.scan(engine)).transpose()?;
        let mut reduction = Reduction::new(KeySchema::new(&common_keys(earlier.iter().chain([&self.scan]))?), engine);
        let counts = reduction.add(&self.scan, |batch, shuffle, counts| {
            if !options.stats.is_empty() {
                return shuffle.add_unchanged(batch.keys, &summaries(batch.values, &options.stats, counts)?);
            }
            shuffle.add_values(
                batch.keys,
                &usable(&numbers(&batch.values[0])?, &self.subject.value, self.subject.transform, counts)?,
            )
        })?;
        // Earlier groups come last: merging keeps its digits however far they have faded.
        if let Some(earlier) = &earlier {
            let discount = self.discount().filter(|_| self.adds_rows());
            state::add_groups(
                &mut reduction,
                earlier,
                discount.map_or(1.0, |factor| factor.powf(options.periods.unwrap_or(1.0))),
            )?;
        }
        Ok((reduction.finish()?, counts))
    }

    /// What errors about the groups call their source.
    pub fn name(&self) -> String {
        let files = match (&self.history, &self.scan.parts[..]) {
            (Some(history), []) => history.location.to_string(),
            (_, [only]) => only.name.clone(),
            (_, parts) => format!("{} and {} more", parts[0].name, parts.len() - 1),
        };
        format!("{files}, column {:?}", self.subject.value)
    }

    /// The rows to calibrate on.
    pub fn latest(&self) -> &Scan {
        self.history.as_ref().and_then(|history| history.latest.as_ref()).unwrap_or(&self.scan)
    }

    pub fn discount(&self) -> Option<f64> {
        self.history.as_ref()?.header.discount
    }

    /// Writes the new state, if there is anything new in it.
    pub fn stage_state(&self, groups: &Groups, engine: &Engine) -> Result<Option<Pending>> {
        let Some(History { location, old, header, relocated, has_input, .. }) = &self.history else { return Ok(None) };
        if old.is_some() && !self.adds_rows() {
            if *has_input {
                engine.note(format!("no new rows: {location} has already counted all input"));
            }
            if !relocated {
                return Ok(None);
            }
        }
        Pending::write(location.clone(), old.as_ref().map(|old| &old.object), header, groups, engine).map(Some)
    }
}
