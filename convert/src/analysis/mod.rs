//! What the logs say. Everything here returns plain data; `report` and the other commands present it.

pub mod baseline;
pub mod cause;
