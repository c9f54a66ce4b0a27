//! Listing and conditional reads of buckets.
