//! Moving a stored value's allocations, so that the server can give back pages that are nearly empty.

/// Each method may move one allocation, and leaves its contents as they were.
pub trait Relocator {
    fn boxed<T>(&self, value: &mut Box<T>);
    fn list<T>(&self, list: &mut Vec<T>);

    fn slice<T>(&self, slice: &mut Box<[T]>) {
        let mut list = std::mem::take(slice).into_vec();
        self.list(&mut list);
        *slice = list.into_boxed_slice();
    }
}
