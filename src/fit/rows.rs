//! The rows that a fit adds up: its input, and the state that holds earlier input.

use super::FitOptions;
use crate::engine::Engine;
use crate::error::{Error, Result, require};
use crate::key::KeySchema;
use crate::read::{Input, Scan, common_keys, numbers};
use crate::reduce::{Groups, Reduction, RowCounts, summaries, usable};
use crate::state::{self, Header, Pending, State, Subject};
use crate::storage::Location;
use crate::write::Output;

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
    pub header: Header,
    /// Counted files have new paths, which are worth saving even without new rows.
    relocated: bool,
    /// If this run adds nothing, those of its files that were added last, so that a retry calibrates alike.
    pub latest: Option<Scan>,
}

fn nothing_counted(state: &Location) -> Error {
    Error::data(state, "there is no such state, and no input to start it with")
}

impl Rows {
    pub fn open(input: Input, options: &FitOptions, output: Option<&Output>, engine: &Engine) -> Result<Self> {
        let (by, value) = options.input.names()?;
        let value = options.stats.get(1).filter(|_| options.input.value.is_none()).cloned().unwrap_or(value);
        let mut subject = Subject { by, value, transform: options.transform };
        let location = options.state.as_deref().map(Location::parse).transpose()?;
        let old = location.as_ref().map(Location::find).transpose()?.flatten().map(State::open).transpose()?;
        let paths = input.stored_paths().map(<[_]>::to_vec);
        if let (Some(location), Some([])) = (&location, paths.as_deref()) {
            // With nothing to add, the state says what was left unsaid.
            let stored = old.as_ref().ok_or_else(|| nothing_counted(location))?.header.subject.clone();
            subject.by = if options.input.by.is_empty() { stored.by } else { subject.by };
            subject.value = options.input.value.clone().unwrap_or(stored.value);
            subject.transform = subject.transform.or(stored.transform);
        }
        let values = if options.stats.is_empty() { vec![subject.value.clone()] } else { options.stats.clone() };
        let (request, mut sources) =
            (options.input.request(&subject.by, &values), input.sources(options.calibrate, engine)?);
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
        let (scan, relocated) = header.files.admit(sources, &request, options.new_rows, engine)?;
        refuse(&scan)?;
        output.and_then(Output::location).map_or(Ok(()), |output| header.files.refuse_to_replace(output))?;
        let mut latest = None;
        if options.calibrate && scan.parts.is_empty() {
            let mut sources = Input::paths(paths.unwrap_or_default()).sources(true, engine)?;
            header.files.retain_latest(&mut sources);
            latest = Some(Scan::open_or_empty(sources, &request, engine)?);
        }
        if old.is_none() && scan.parts.is_empty() {
            return Err(nothing_counted(&location));
        }
        Ok(Self { subject, scan, history: Some(History { location, old, header, relocated, latest }) })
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
        let Some(History { location, old, header, relocated, .. }) = &self.history else { return Ok(None) };
        if old.is_some() && !self.adds_rows() {
            engine.note(format!("no new rows: {location} has already counted all input"));
            if !relocated {
                return Ok(None);
            }
        }
        Pending::write(location.clone(), old.as_ref().map(|old| &old.object), header, groups, engine).map(Some)
    }
}
