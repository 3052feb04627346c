"""Builds the three nano models: `python -m recipes.nano`. See docs/agents.md.

Each has its own byte-level BPE tokenizer, and is trained with Muon and AdamW. On one x86-64 core
they take about 40 minutes in all. One seed gives the same files on one machine, and another
processor or torch release gives other weights with about the same loss.

    model       layers x width  parameters  trained on               final loss
    nano-small  2 x 64          212,864     124,800 solver traces    0.057
    nano-large  3 x 80          346,440     124,800 solver traces    0.044
    nano-agent  2 x 96          520,512     8,100 episodes, twice    0.017
"""

FAMILIES = ("calc_chain", "multi_hop", "string_pipeline", "ledger", "dispatch", "triage")
VARIANTS = 16
