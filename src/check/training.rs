//! The first pass of a check: the training rows, reduced on each scale that their values allow.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::ArrayRef;

use crate::engine::Engine;
use crate::error::Result;
use crate::key::{KeySchema, uniform};
use crate::read::{Chunk, Scan, numbers};
use crate::reduce::{Groups, Reduction, RowCounts, Shuffle, Transform, shuffle_scan, usable};
use crate::special::lanes::least;

const HELD_OUT_SHARE: f64 = 0.2;
const SCALES: [Option<Transform>; 3] = [None, Some(Transform::Log), Some(Transform::Log1p)];

/// How training rows and held-out rows are told apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    /// They come from different inputs.
    Files,
    /// By a hash of their position in one input.
    Rows,
}

impl Split {
    /// Reads a chunk, with NaN for the values on the other side. `consume` also gets the least usable value of either side.
    pub fn read(
        self,
        chunk: Chunk,
        held_out: bool,
        mut consume: impl FnMut(&[ArrayRef], &[f64], f64) -> Result<()>,
    ) -> Result<RowCounts> {
        let (number, mut positions, mut counts) = (chunk.number, 0.., RowCounts::default());
        chunk.read(|batch| {
            let mut values = usable(&numbers(&batch.values[0])?, "", None, &mut counts)?.into_owned();
            let least = least(&values);
            for (value, position) in values.iter_mut().zip(positions.by_ref()).filter(|_| self == Self::Rows) {
                let is_wanted = (uniform(position, number) < HELD_OUT_SHARE) == held_out;
                *value = f64::from_bits(select_unpredictable(is_wanted, value.to_bits(), f64::NAN.to_bits()));
            }
            consume(batch.keys, &values, least)
        })?;
        Ok(counts)
    }
}

/// The training groups on one scale.
pub struct Scale {
    pub transform: Option<Transform>,
    pub groups: Groups,
}

/// The values on a scale, unless the least of them is outside its domain.
pub fn on_scale(transform: Option<Transform>, values: &[f64], least: f64) -> Option<Vec<f64>> {
    let mut values = transform.is_none_or(|transform| least > -transform.offset()).then(|| values.to_vec())?;
    transform.map_or(Ok(()), |transform| transform.apply(&mut values)).ok().map(|()| values)
}

/// The first scale is that of the values themselves.
pub fn train(scan: &Scan, split: Split, keys: &KeySchema, engine: &Engine) -> Result<(Vec<Scale>, RowCounts)> {
    // One share is for the shuffled rows of the further scales.
    let engine = &engine.sharing_memory(SCALES.len() + 1);
    let allowed = SCALES.map(|_| AtomicBool::new(true));
    let mut reductions = SCALES.map(|_| Reduction::new(keys.clone(), engine));
    let add = |chunk: Chunk, shuffles: &mut [Shuffle; SCALES.len()]| {
        split.read(chunk, false, |columns, values, least| {
            for (scale, transform) in SCALES.into_iter().enumerate().filter(|&(scale, _)| allowed[scale].load(Relaxed))
            {
                match on_scale(transform, values, least) {
                    Some(values) => shuffles[scale].add_values(columns, &values)?,
                    None => allowed[scale].store(false, Relaxed),
                }
            }
            Ok(())
        })
    };
    engine.begin("reading", scan.weight());
    let counts = shuffle_scan(scan, keys, engine, add, |scale, wave| reductions[scale].fold(wave))?;
    let kept = SCALES.into_iter().zip(reductions).zip(allowed).filter(|(_, allowed)| allowed.load(Relaxed));
    let scales = kept.map(|((transform, reduction), _)| Ok(Scale { transform, groups: reduction.finish()? }));
    Ok((scales.collect::<Result<_>>()?, counts))
}
