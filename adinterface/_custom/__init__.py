"""Operations that the running engine cannot see into: custom rules, and parts moved to another backend."""
