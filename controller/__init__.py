"""The controller: fleet guards, quarantine, rollouts and admission."""
