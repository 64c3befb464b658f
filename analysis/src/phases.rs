//! What a function's name says about it: PyTorch's phases, and users' functions that fetch data.

/// The calls that `instrument` and `run --torch` record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The start of an epoch, the wait for a batch, and a worker's making of one.
    DataStart,
    Data,
    DataFetch,
    Forward,
    Backward,
    Optimizer,
    Checkpoint,
    Collective,
}

impl Phase {
    pub fn of(name: &str) -> Option<Self> {
        const COLLECTIVES: [&str; 7] = [
            "all_reduce",
            "all_gather",
            "all_to_all",
            "reduce_scatter",
            "broadcast",
            "barrier",
            "collective.wait",
        ];

        // A phase has this prefix where the program uses its plain name.
        Some(match name.strip_prefix("torch.").unwrap_or(name) {
            "data.start" => Self::DataStart,
            "data" => Self::Data,
            "data.fetch" => Self::DataFetch,
            "forward" => Self::Forward,
            "backward" => Self::Backward,
            "optimizer" => Self::Optimizer,
            "checkpoint" => Self::Checkpoint,
            name if COLLECTIVES.iter().any(|start| name.starts_with(start)) => Self::Collective,
            _ => return None,
        })
    }

    pub fn is_data(self) -> bool {
        matches!(self, Self::DataStart | Self::Data)
    }
}

/// Whether the name says nothing but that it gets a batch: `data`, `Trainer.get_batch`, but not `next_token`.
pub fn loads_data(name: &str) -> bool {
    const TELLING: [&str; 6] = ["data", "loader", "dataloader", "dataloading", "next", "fetch"];
    const VERBS: [&str; 6] = ["get", "load", "loading", "read", "wait", "iter"];

    let name = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let words =
        || name.split(|c: char| !c.is_alphanumeric()).filter(|word| !matches!(*word, "" | "for" | "train"));
    let says_it = words().any(|word| TELLING.contains(&word))
        || words().count() > 1 && words().any(|word| word == "batch");
    says_it && words().all(|word| TELLING.contains(&word) || VERBS.contains(&word) || word == "batch")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_says_so_loads_data() {
        assert!(
            ["data", "torch.data", "Trainer.get_batch", "Iter.__next__", "wait_for_data"]
                .into_iter()
                .all(loads_data)
        );
        assert!(
            !["next_token", "Net.data_proj", "load", "batch", "train_batch", "data.start"]
                .into_iter()
                .any(loads_data)
        );
    }
}
