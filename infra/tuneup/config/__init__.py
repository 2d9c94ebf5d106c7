"""What a stack file may say, and the one loader that Pulumi and the command line share."""
