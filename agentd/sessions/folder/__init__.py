"""A session's part in a folder that it shares. The participants, in the order of their turns:

leasing    gives back all that a session held, when it ends and after a crash
crews      chooses the home and working folder of a Crew's, a channel's or a guest's turn
prompts    leases the block in AGENTS.md, or leaves the prompt to the private route
    (here the other features have their say)
guarding   guards, hiding, trust and private views, at the start and while the session runs

What they work with:

rules      a session's guards         upkeep     keeping covers on       alarms     new config files
furnishing skills, a Crew's runtime   own_files  a CLI's private files   installed  whose agents
gits       what git is to overlook    errands    asking git              places     naming a folder
"""
