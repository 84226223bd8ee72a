use crate::Job;
use crate::stored::Progress;
#[derive(Default)]
pub struct Timekeeper;
impl Timekeeper {
    pub fn alignment(&self, _: &Job, _: &Progress, _: usize) -> Option<Vec<i64>> {
        None
    }
    pub fn advance(&mut self, _: &Job, _: &mut Progress, _: Option<&[i64]>) {}
}
