//! The list of files that a state has counted, and the rules that keep any from counting twice.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::read::{Part, Request, Scan, Source, partition_values, refuse_mixture};
use crate::storage::{Location, Object, same_modification};

/// A counted file.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    /// Where it was last seen.
    path: String,
    /// XXH3-128 of its bytes.
    hash: String,
    /// While the file has this stamp, it need not be hashed again.
    stamp: String,
    /// Which of the runs that added files added this one.
    run: u64,
    /// It has no rows, so its like can do no harm.
    #[serde(default, skip_serializing_if = "is_false")]
    empty: bool,
    /// It is known to be gone, so its absence is no longer suspicious.
    #[serde(default, skip_serializing_if = "is_false")]
    gone: bool,
    /// It is known to hold single rows, not the summaries of `--stats`.
    #[serde(default, skip_serializing_if = "is_false")]
    single_rows: bool,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ledger(Vec<Entry>);

fn folder(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn exists(path: &str) -> Result<bool> {
    Ok(Location::parse(Path::new(path))?.find()?.is_some())
}

/// Whether two paths give different values to one of the partition columns that `counts`.
/// Equal bytes under such paths are different rows.
fn in_other_partitions(a: &str, b: &str, counts: impl Fn(&str) -> bool) -> bool {
    let others = partition_values(b);
    partition_values(a)
        .iter()
        .any(|(name, value)| counts(name) && others.iter().any(|other| other.0 == *name && other.1 != *value))
}

fn index<'a>(names: impl Iterator<Item = &'a String>) -> HashMap<String, Vec<usize>> {
    let mut places: HashMap<String, Vec<usize>> = HashMap::new();
    names.enumerate().for_each(|(place, name)| places.entry(name.clone()).or_default().push(place));
    places
}

impl Ledger {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Enters the files among `sources` that are new, and returns a scan of just those, and whether a
    /// counted file has turned up under another path. `confirmed` says that new files hold new rows, however they look.
    pub fn admit(
        &mut self,
        sources: Vec<Source>,
        request: &Request,
        confirmed: bool,
        engine: &Engine,
    ) -> Result<(Scan, bool)> {
        let (by_path, mut present) = (index(self.0.iter().map(|entry| &entry.path)), vec![false; self.0.len()]);
        let at = |path: &String| by_path.get(path).into_iter().flatten().copied();
        let (mut counted, mut unsure, mut searched) = (Vec::new(), Vec::new(), HashSet::new());
        for source in sources {
            let object = source.object.as_ref().expect("streams were refused");
            let path = object.location.absolute();
            searched.extend((source.found || by_path.contains_key(&path)).then(|| folder(&path).to_string()));
            match at(&path).find(|&place| self.0[place].stamp == object.stamp && !object.stamp.is_empty()) {
                Some(place) => {
                    present[place] = true;
                    counted.push(source);
                }
                None => unsure.push(source),
            }
        }
        let mut scan = Scan::open_or_empty(unsure, request, engine)?;
        if scan.parts.iter().any(|part| part.is_own) {
            refuse_mixture(scan.parts.iter().chain(&Scan::open_or_empty(counted, request, engine)?.parts))?;
        }
        let run = self.0.iter().map(|entry| entry.run).max().unwrap_or(0) + 1;
        let hashed = scan.parts.par_iter().map(|part| engine.advance(0).and_then(|()| fingerprint(part, run, request)));
        let seen: Vec<Entry> = hashed.collect::<Result<_>>()?;

        // Files that stayed in place come first, so that no copy can claim their entries.
        let mut is_new = vec![true; seen.len()];
        for (file, is_new) in seen.iter().zip(&mut is_new) {
            if let Some(place) = at(&file.path).find(|&place| self.0[place].hash == file.hash) {
                (self.0[place].stamp, present[place], *is_new) = (file.stamp.clone(), true, false);
            }
        }
        let by_hash = index(self.0.iter().map(|entry| &entry.hash));
        let (rewritten, mut relocated) = (index(seen.iter().map(|file| &file.path)), false);
        let is_read =
            |name: &str| request.keys.iter().chain(request.values).any(|column| column.eq_ignore_ascii_case(name));
        for (file, is_new) in seen.iter().zip(&mut is_new).filter(|(file, is_new)| **is_new && !file.empty) {
            // Equal bytes in another partition are other rows, unless they are the very file, moved there.
            let is_twin = |&twin: &usize| {
                let may_have_moved = !present[twin] && same_modification(&self.0[twin].stamp, &file.stamp);
                !in_other_partitions(&self.0[twin].path, &file.path, |name| !may_have_moved || is_read(name))
            };
            let twins = by_hash.get(&file.hash).into_iter().flatten().copied().filter(is_twin);
            let Some(twin) = twins.min_by_key(|&twin| present[twin]) else { continue };
            let (original, entry) = (self.0[twin].path.clone(), Entry { run: self.0[twin].run, ..file.clone() });
            if !present[twin] && (rewritten.contains_key(&original) || !exists(&original)?) {
                (self.0[twin], present[twin]) = (entry, true);
            } else if confirmed {
                continue;
            } else if present[twin] {
                let advice = "remove it, or pass --new-rows if it really holds new rows";
                return Err(Error::State(format!(
                    "{}: a copy of {original}, which is already counted; {advice}",
                    file.path
                )));
            } else {
                engine.note(format!(
                    "{} is a copy of {original}, so it is not counted again (see --new-rows)",
                    file.path
                ));
                self.0.push(entry);
                present.push(true);
            }
            (*is_new, relocated) = (false, true);
        }

        let new: Vec<Entry> =
            seen.into_iter().zip(&is_new).filter(|(_, is_new)| **is_new).map(|(file, _)| file).collect();
        self.check_replacements(&new, &present, &searched, confirmed)?;
        note_twins(&new, engine);
        self.0.extend(new);
        let mut is_new = is_new.into_iter();
        scan.parts.retain(|_| is_new.next() == Some(true));
        Ok((scan, relocated))
    }

    /// Fails if new files may hold rows of counted ones: in their place, or in a folder that they have left.
    fn check_replacements(
        &mut self,
        new: &[Entry],
        present: &[bool],
        searched: &HashSet<String>,
        confirmed: bool,
    ) -> Result<()> {
        let paths: HashSet<&str> = new.iter().map(|file| file.path.as_str()).collect();
        let gained: HashSet<&str> = new.iter().filter(|file| !file.empty).map(|file| folder(&file.path)).collect();
        let mut bereft = HashSet::new();
        for (old, _) in self.0.iter_mut().zip(present).filter(|(old, present)| !**present && !old.empty && !old.gone) {
            if paths.contains(old.path.as_str()) {
                let advice = "restore it, or rebuild the state: delete it and fit all files again";
                return Err(Error::State(format!(
                    "{}: its content has changed since it was counted; {advice}",
                    old.path
                )));
            }
            let home = folder(&old.path).to_string();
            old.gone = gained.contains(home.as_str()) && !exists(&old.path)?;
            // One named file in place of one other is how an inbox works. A shell's glob after a compaction loses several.
            if old.gone && !confirmed && (searched.contains(&home) || !bereft.insert(home.clone())) {
                return Err(Error::State(format!(
                    "{home}: it has lost counted files, such as {}, and gained new ones, so its rows may have been compacted \
                     or overwritten; pass --new-rows if the new files hold only new rows, or else rebuild the state",
                    old.path
                )));
            }
        }
        Ok(())
    }

    pub fn refuse_to_replace(&self, output: &Location) -> Result<()> {
        let path = output.absolute();
        match self.0.iter().any(|entry| entry.path == path) && output.find()?.is_some() {
            true => Err(Error::data(output, "refusing to overwrite an input that the state has counted")),
            false => Ok(()),
        }
    }

    /// Whether the file that was counted last held single rows.
    pub fn ends_with_single_rows(&self) -> bool {
        self.0.last().is_some_and(|entry| entry.single_rows)
    }

    /// The files of the latest runs that can still be read as they were counted: as many runs as it takes to reach
    /// `rows` rows, and at least one. The run's `inputs` are read under the names that it gave them.
    pub fn latest(&self, rows: u64, inputs: &[Object], request: &Request, engine: &Engine) -> Result<Scan> {
        let inputs: HashMap<String, &Object> = inputs.iter().map(|file| (file.location.absolute(), file)).collect();
        let unchanged = |entry: &Entry| {
            let file = match inputs.get(&entry.path) {
                Some(&file) => file.clone(),
                None if entry.single_rows => Location::parse(Path::new(&entry.path)).ok()?.find().ok()??,
                None => return None,
            };
            let has_stamp = !file.stamp.is_empty() && file.stamp == entry.stamp;
            (has_stamp || content_hash(&file).ok()? == entry.hash).then_some(file)
        };
        let open = |files: &[Object]| {
            let sources = files.iter().cloned().map(Source::trusted).collect::<Result<_>>()?;
            Scan::open_or_empty(sources, request, engine)
        };
        let mut entries: Vec<&Entry> = self.0.iter().filter(|entry| !entry.empty).collect();
        entries.sort_by_key(|entry| Reverse(entry.run));
        let (mut files, mut found) = (Vec::new(), 0);
        for run in entries.chunk_by(|a, b| a.run == b.run) {
            engine.advance(0)?;
            let kept: Vec<Object> = run.iter().copied().filter_map(unchanged).collect();
            // An old file that cannot be read is no reason to refuse new rows.
            if let Ok(scan) = open(&kept) {
                found += scan.estimated_rows();
                files.extend(kept);
            }
            if found >= rows {
                break;
            }
        }
        open(&files)
    }

    /// For each file of `other` that has rows, its path and whether it is counted here too.
    pub(super) fn overlap<'a>(&self, other: &'a Self) -> Vec<(&'a str, bool)> {
        let by_hash = index(self.0.iter().map(|entry| &entry.hash));
        let is_counted = |file: &Entry| {
            by_hash
                .get(&file.hash)
                .into_iter()
                .flatten()
                .any(|&twin| !in_other_partitions(&self.0[twin].path, &file.path, |_| true))
        };
        other.0.iter().filter(|file| !file.empty).map(|file| (file.path.as_str(), is_counted(file))).collect()
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }
}

/// Equal files that come together all count, as they do in a fit without a state.
fn note_twins(new: &[Entry], engine: &Engine) {
    let mut first = HashMap::new();
    let twins = new.iter().filter(|file| !file.empty).find_map(|file| {
        let earlier: &str = first.insert(&file.hash, file.path.as_str())?;
        (!in_other_partitions(earlier, &file.path, |_| true)).then_some((earlier, &file.path))
    });
    if let Some((earlier, later)) = twins {
        engine.note(format!("{earlier} and {later} have the same content, and both were counted"));
    }
}

fn content_hash(object: &Object) -> Result<String> {
    Ok(format!("{:032x}", object.open()?.hash(0..object.size)?))
}

fn fingerprint(part: &Part, run: u64, request: &Request) -> Result<Entry> {
    let object: &Object = part.object.as_ref().expect("streams were refused");
    Ok(Entry {
        path: object.location.absolute(),
        hash: content_hash(object)?,
        stamp: object.stamp.clone(),
        run,
        empty: part.is_empty(),
        gone: false,
        single_rows: request.values.len() == 1,
    })
}
