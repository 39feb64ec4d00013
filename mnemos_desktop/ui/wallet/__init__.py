"""The Wallet page: funds, remote copies, trust and keys."""
