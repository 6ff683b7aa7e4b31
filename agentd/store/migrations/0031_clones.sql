-- The URL, if the project is a job's clone, which lasts for one attempt.
ALTER TABLE projects ADD COLUMN clone_of TEXT;
