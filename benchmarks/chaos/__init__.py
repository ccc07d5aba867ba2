"""Plays seeded faults on a cluster with gpugate and on a stock one, and checks the first after each fault."""
