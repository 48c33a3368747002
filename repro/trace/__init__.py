"""A bash script to a Plan: real bash runs it in a sandbox, and its launches are recorded in place of being started."""
