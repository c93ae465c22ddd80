//! Runs a plan on a GPU.
//!
//! Copies cost far more than the shader does. So each calling thread takes its own set of buffers
//! from a small ring, fills and drains their mapped memory itself, and meanwhile the other threads
//! copy or encode their blocks.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BindGroup, Buffer, BufferUsages as Usage, CommandEncoder, MapMode, SubmissionIndex};

use super::device::{Device, WORKGROUP};
use super::plan::{Plan, Task};
use crate::error::Result;
use crate::prior::Model;
use crate::special::curve::Piece;

/// Rows in one dispatch: more than a block of groups, and far below the limit on workgroups.
const CHUNK_ROWS: usize = 64 << 10;
/// Half of the binding size that every device offers.
const MOST_BUFFER_BYTES: usize = 64 << 20;
/// A device that takes this long over one chunk has hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// A plan, loaded onto a device.
pub struct Gpu {
    pub device: Arc<Device>,
    task: Task,
    outputs: usize,
    tables: [Buffer; 5],
    pub chunk_rows: usize,
    idle: Mutex<Vec<Slot>>,
}

/// Buffers for one chunk. While the slot is idle, `upload` is mapped.
struct Slot {
    upload: Buffer,
    inputs: Buffer,
    outputs: Buffer,
    download: Buffer,
    bindings: BindGroup,
}

impl Gpu {
    pub fn load(device: Arc<Device>, plan: &Plan) -> Result<Self> {
        let flags = [
            plan.model == Model::KnownMean,
            plan.model == Model::KnownVariance,
            plan.transform.is_some(),
            plan.wants_evidence(),
        ];
        let numbers = [plan.transform.map_or(0.0, |transform| transform.offset()), plan.threshold];
        let settings: Vec<u8> = [bytemuck::cast_slice(&flags.map(u32::from)), bytemuck::cast_slice(&numbers)].concat();
        let pieces: Vec<Piece> = plan.curves.iter().flat_map(|curve| curve.0.iter().copied()).collect();
        let mut starts = vec![0];
        plan.curves.iter().for_each(|curve| starts.push(starts[starts.len() - 1] + curve.0.len() as u32));
        let table = |contents: &[u8]| storage(&device, contents);
        use bytemuck::cast_slice as bytes;
        let tables = device.guard(|| {
            Ok([&settings, bytes(&plan.steps), bytes(&plan.hypers), bytes(&pieces), bytes(&starts)].map(table))
        })?;
        let chunk_rows = (MOST_BUFFER_BYTES / 8 / plan.outputs().max(1)).clamp(1, CHUNK_ROWS);
        Ok(Self { device, task: plan.task, outputs: plan.outputs(), tables, chunk_rows, idle: Mutex::default() })
    }

    fn buffer(&self, numbers: usize, usage: Usage) -> Buffer {
        let (size, mapped_at_creation) = (8 * numbers as u64, usage.contains(Usage::MAP_WRITE));
        self.device.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation })
    }

    fn bind(&self, inputs: &Buffer, outputs: &Buffer) -> BindGroup {
        let entry = |(buffer, binding)| wgpu::BindGroupEntry { binding, resource: Buffer::as_entire_binding(buffer) };
        let entries: Vec<_> = self.tables.iter().chain([inputs, outputs]).zip(0..).map(entry).collect();
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &self.device.layout, entries: &entries };
        self.device.device.create_bind_group(&descriptor)
    }

    fn slot(&self) -> Slot {
        if let Some(slot) = self.idle.lock().expect("slots are only pushed and popped").pop() {
            return slot;
        }
        let (taken, given) = (1 + 4 * self.chunk_rows, self.outputs * self.chunk_rows);
        let upload = self.buffer(taken, Usage::MAP_WRITE | Usage::COPY_SRC);
        let inputs = self.buffer(taken, Usage::STORAGE | Usage::COPY_DST);
        let outputs = self.buffer(given, Usage::STORAGE | Usage::COPY_SRC);
        let download = self.buffer(given, Usage::MAP_READ | Usage::COPY_DST);
        Slot { bindings: self.bind(&inputs, &outputs), upload, inputs, outputs, download }
    }

    pub fn run(&self, inputs: [&[f64]; 4]) -> Result<Vec<Vec<f64>>> {
        let rows = inputs[0].len();
        let mut columns: Vec<Vec<f64>> = (0..self.outputs).map(|_| Vec::with_capacity(rows)).collect();
        if self.outputs == 0 {
            return Ok(columns);
        }
        self.device.guard(|| {
            let slot = self.slot();
            for start in (0..rows).step_by(self.chunk_rows) {
                let chunk = inputs.map(|column| &column[start..rows.min(start + self.chunk_rows)]);
                self.run_chunk(&slot, chunk, &mut columns)?;
            }
            self.idle.lock().expect("slots are only pushed and popped").push(slot);
            Ok(columns)
        })
    }

    fn run_chunk(&self, slot: &Slot, inputs: [&[f64]; 4], columns: &mut [Vec<f64>]) -> Result<(), String> {
        let rows = inputs[0].len();
        let (sent, returned) = (8 * (1 + 4 * rows) as u64, 8 * (self.outputs * rows) as u64);
        let (mut view, mut offset) = (slot.upload.get_mapped_range_mut(..sent).map_err(|error| error.to_string())?, 0);
        for part in [&[rows as f64][..]].into_iter().chain(inputs).map(bytemuck::cast_slice::<f64, u8>) {
            view.slice(offset..offset + part.len()).copy_from_slice(part);
            offset += part.len();
        }
        drop(view);
        slot.upload.unmap();

        let mut commands = self.device.device.create_command_encoder(&Default::default());
        commands.copy_buffer_to_buffer(&slot.upload, 0, &slot.inputs, 0, sent);
        self.dispatch(&mut commands, &slot.bindings, rows, 1);
        commands.copy_buffer_to_buffer(&slot.outputs, 0, &slot.download, 0, returned);
        let submission = self.device.queue.submit([commands.finish()]);

        let (tell, told) = channel();
        for (buffer, mode) in [(&slot.upload, MapMode::Write), (&slot.download, MapMode::Read)] {
            let tell = tell.clone();
            buffer.map_async(mode, .., move |outcome| drop(tell.send(outcome)));
        }
        // Any thread's poll may be the one that runs these callbacks.
        let (began, mut pending) = (Instant::now(), 2);
        while pending > 0 {
            self.wait(&submission)?;
            match told.recv_timeout(Duration::from_millis(1)) {
                Ok(outcome) => pending -= outcome.map(|()| 1).map_err(|error| error.to_string())?,
                Err(_) if began.elapsed() > PATIENCE => return Err("it stopped answering".into()),
                Err(_) => {}
            }
        }

        let view = slot.download.get_mapped_range(..returned).map_err(|error| error.to_string())?;
        for (column, part) in columns.iter_mut().zip(bytemuck::cast_slice(&view).chunks_exact(rows)) {
            column.extend_from_slice(part);
        }
        drop(view);
        slot.download.unmap();
        Ok(())
    }

    /// For a benchmark: puts the inputs on the device, and returns what runs the shader on them so many times.
    pub fn without_copies(&self, inputs: [&[f64]; 4]) -> Result<impl Fn(usize) -> Result<()>> {
        let rows = inputs[0].len();
        let contents = [&[rows as f64][..], &inputs.concat()].concat();
        let bindings = self.device.guard(|| {
            let inputs = storage(&self.device, bytemuck::cast_slice(&contents));
            Ok(self.bind(&inputs, &self.buffer(self.outputs * rows, Usage::STORAGE)))
        })?;
        Ok(move |times| {
            self.device.guard(|| {
                let mut commands = self.device.device.create_command_encoder(&Default::default());
                self.dispatch(&mut commands, &bindings, rows, times);
                self.wait(&self.device.queue.submit([commands.finish()]))
            })
        })
    }

    fn dispatch(&self, commands: &mut CommandEncoder, bindings: &BindGroup, rows: usize, times: usize) {
        let mut pass = commands.begin_compute_pass(&Default::default());
        pass.set_pipeline(self.device.pipeline(self.task));
        pass.set_bind_group(0, bindings, &[]);
        (0..times).for_each(|_| pass.dispatch_workgroups(rows.div_ceil(WORKGROUP) as u32, 1, 1));
    }

    fn wait(&self, submission: &Option<SubmissionIndex>) -> Result<(), String> {
        let wait = wgpu::PollType::Wait { submission_index: submission.clone(), timeout: Some(PATIENCE) };
        self.device.device.poll(wait).map(drop).map_err(|error| error.to_string())
    }
}

fn storage(device: &Device, contents: &[u8]) -> Buffer {
    // A binding cannot be empty, even if the task does not read it.
    let contents = if contents.is_empty() { &[0; 64] } else { contents };
    device.device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage: Usage::STORAGE })
}
