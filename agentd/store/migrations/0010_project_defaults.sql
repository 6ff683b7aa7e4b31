-- The options that one person has saved for a project. With no person, root saved them.
CREATE TABLE project_defaults (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    person INTEGER REFERENCES people ON DELETE CASCADE,
    options TEXT NOT NULL
);
CREATE UNIQUE INDEX project_defaults_by_person ON project_defaults (project, coalesce(person, -1));
