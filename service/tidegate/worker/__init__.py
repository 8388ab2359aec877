"""One replica of the service: `app.run(profile, settings.WorkerSettings(...))`."""
